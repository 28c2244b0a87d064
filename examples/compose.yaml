# A broker, Postgres and Temporal for development, reachable from this machine only.
# Start them with `docker compose -f examples/compose.yaml up`.
# The project's tests do not use this file: they start these servers as plain processes.
services:
  mosquitto:
    image: eclipse-mosquitto:2
    ports: ["127.0.0.1:1883:1883"]
    configs:
      - source: mosquitto
        target: /mosquitto/config/mosquitto.conf
  postgres:
    image: postgres:17
    ports: ["127.0.0.1:5432:5432"]
    environment:
      POSTGRES_USER: rolebus
      POSTGRES_PASSWORD: rolebus
    volumes: ["ledger:/var/lib/postgresql/data"]
  temporal:
    image: temporalio/temporal:latest
    command: server start-dev --ip 0.0.0.0 --db-filename /home/temporal/temporal.db
    ports: ["127.0.0.1:7233:7233", "127.0.0.1:8233:8233"]
    volumes: ["queues:/home/temporal"]

configs:
  mosquitto:
    content: |
      listener 1883
      allow_anonymous true
      set_tcp_nodelay true

volumes:
  ledger:
  queues:
