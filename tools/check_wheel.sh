#!/usr/bin/env bash
# Installs lmjax in a new environment, and trains, evaluates, samples and reports outside the checkout.
# The argument is what pip installs, such as git+file:///path/to/checkout. By default it is a wheel of the last commit.
set -euo pipefail
checkout="$(cd "$(dirname "$0")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv environment
pip=(environment/bin/python -m pip --quiet --disable-pip-version-check)
if [ $# = 0 ]; then
  git clone --quiet "$checkout" source
  "${pip[@]}" wheel --no-deps --wheel-dir wheels ./source
  set -- wheels/*.whl
fi
"${pip[@]}" install --constraint "$checkout/constraints.txt" "$@"

export PATH="$scratch/environment/bin:$PATH" XDG_CACHE_HOME="$scratch/cache"
unset PYTHONPATH
cat "$checkout"/docs/*.md > my.txt
lmjax train --data my.txt --preset char-quick --steps 20 --quiet
lmjax eval runs/my --data "$checkout/README.md" > /dev/null
lmjax generate runs/my --prompt "The " --max-new-tokens 20 > /dev/null
lmjax report runs/my --no-samples --out report > /dev/null
lmjax ngram train --data my.txt --out my.ngram > /dev/null
lmjax vectors train --data my.txt --out my.bin --quiet > /dev/null
echo "Tlie model" | lmjax correct my.ngram > /dev/null
for command in $(lmjax --help | sed -n 's/^  \([a-z]*\) .*/\1/p'); do lmjax "$command" --help > /dev/null; done
test -s report/report.html
echo "$* works on $(python --version)"
