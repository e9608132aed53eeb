# shellcheck shell=bash
# Assertions that the scripts here share.

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# check WHAT COMMAND...: the command succeeds.
check() {
    "${@:2}" || fail "$1"
    echo "ok: $1"
}

# eventually WHAT COMMAND...: the command succeeds within a minute.
eventually() {
    local deadline=$((SECONDS + 60))
    until "${@:2}"; do
        ((SECONDS < deadline)) || fail "$1"
        sleep 0.1
    done
    echo "ok: $1"
}

# prints PATTERN COMMAND...: a line of the command's output matches.
prints() {
    grep -Eq -- "$1" <<<"$("${@:2}" 2>&1)"
}

# stores NC_ARGUMENTS...: the server there gives back what it is given.
stores() {
    prints '^hello' nc -w 30 "$@" <<<$'set k 0 0 5\r\nhello\r\nget k\r\nquit\r'
}

# is_pinned PID COUNT: that many of the process's threads, or more, may each run on one CPU only.
is_pinned() {
    (($(cat /proc/"$1"/task/*/status | grep -Ec '^Cpus_allowed_list:\s+[0-9]+$') >= $2))
}
