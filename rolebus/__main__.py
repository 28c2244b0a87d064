import sys


def main() -> None:
    try:
        # In here, since Ctrl-C may come while it is imported.
        from rolebus import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
