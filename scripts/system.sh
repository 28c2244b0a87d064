# Finding and installing system packages, for the scripts beside this file.

install_system_package() {
    if [ "$(id -u)" = 0 ]; then as_root=""; elif sudo -n true 2>/dev/null; then as_root=sudo; else return 1; fi
    echo "Installing $*" >&2
    if command -v apt-get >/dev/null; then
        $as_root apt-get update -qq && $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "$@"
    elif command -v dnf >/dev/null; then
        $as_root dnf install -q -y "$@"
    else
        return 1
    fi >/dev/null
}

has() {
    for folder in /usr/sbin /usr/lib/postgresql/*/bin .venv-temporal/bin .venv-ollama/bin; do
        [ ! -x "$folder/$1" ] || return 0
    done
    command -v "$1" >/dev/null
}
