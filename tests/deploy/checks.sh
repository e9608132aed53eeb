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

# follow HEADING: runs the commands under that heading of docs/operations.md, except those that build.
follow() {
    awk -v heading="$1" '
        !code && sub(/^#+ /, "") { wanted = $0 == heading }
        /^```/ { if (code && wanted && block !~ /^(cargo |deploy\/build-)/) printf "%s", block; code = !code; block = ""; next }
        code { block = block $0 "\n" }
    ' docs/operations.md >/tmp/commands
    [[ -s /tmp/commands ]] || fail "docs/operations.md has commands under '$1'"
    # The tests restart the service more often than systemd otherwise allows.
    systemctl reset-failed
    check "$1" run_commands
}
run_commands() { bash -euo pipefail /tmp/commands >/tmp/output 2>&1; }

# is_pinned PID COUNT: that many of the process's threads, or more, may each run on one CPU only.
is_pinned() {
    (($(cat /proc/"$1"/task/*/status | grep -Ec '^Cpus_allowed_list:\s+[0-9]+$') >= $2))
}
