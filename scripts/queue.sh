# shellcheck shell=bash
# Runs many commands, each in a process of its own and several at once, with one line of result for each.
# The caller sets $queue_file.

start_queue() {
  : >"${queue_file:?}"
  : >"$queue_file.passed"
  : >"$queue_file.failed"
}

# Takes a title, and then the command.
enqueue() { printf '%s\n%s\n' "$1" "${*@Q}" >>"$queue_file"; }

# A failure is followed by the end of its output.
run_entry() {
  local output start=$SECONDS
  eval "set -- $2"
  if output=$("${@:2}" 2>&1 </dev/null); then
    echo "passed $((SECONDS - start)) s  $1"
    echo "$1" >>"$queue_file.passed"
  else
    printf '%s\n' "FAILED $((SECONDS - start)) s  $1"$'\n'"$(tail -n 60 <<<"$output" | cut -c -300 | sed 's/^/    /')"
    echo "$1" >>"$queue_file.failed"
  fi
}

sum_up_queue() {
  sed -n 'p;n' "$queue_file" | { grep -vxFf <(cat "$queue_file".{passed,failed}) || true; } >"$queue_file.unfinished"
  sed 's/^/unfinished  /' "$queue_file.unfinished"
  echo "In short:"
  head -n 3 "$queue_file.unfinished" | sed 's/^/unfinished: /'
  sed 's/^/FAILED: /' "$queue_file.failed"
  local kind
  for kind in passed failed unfinished; do echo "$(wc -l <"$queue_file.$kind") $kind"; done | paste -sd ' '
}

# Takes how many may run at once. It sums up even if a time limit ends it.
run_queue() {
  export -f run_entry
  export queue_file
  trap sum_up_queue EXIT
  xargs -a "$queue_file" -d '\n' -r -n 2 -P "$1" bash -c 'run_entry "$@"' run_entry
  [[ -s $queue_file.passed && ! -s $queue_file.failed ]]
}
