# shellcheck shell=bash
# What the checks download is kept from run to run in $TFTUNE_DOWNLOADS, by default ~/.cache/tftune-checks. It takes
# about 12 GB, and can be deleted at any time between runs.
downloads=$(realpath -m "${TFTUNE_DOWNLOADS:-${XDG_CACHE_HOME:-$HOME/.cache}/tftune-checks}")

# keep NAME FUNCTION [ARGUMENT...] calls FUNCTION FOLDER ARGUMENT... to fill the folder $downloads/NAME. It does so again
# only if the function's text or its arguments have changed, or if the last call did not finish.
keep() (
  folder=$downloads/$1
  recipe=$(declare -f "$2" && echo "${@:3}")
  mkdir -p "$downloads"
  exec {lock}>"$folder.lock"
  flock "$lock"
  if [[ ! -f $folder/.recipe || $(<"$folder/.recipe") != "$recipe" ]]; then
    rm -rf "$folder"
    "$2" "$folder" "${@:3}"
    echo "$recipe" >"$folder/.recipe"
  fi
)

# The Python's version is an argument so that an upgrade, which breaks an environment, also renews it.
fill_from_pip() {
  python3 -m venv "$1"
  "$1/bin/pip" install -q --disable-pip-version-check --no-cache-dir "${@:3}"
}

# keep_pip NAME PACKAGE... keeps a virtual environment.
keep_pip() { keep "$1" fill_from_pip "$(python3 -VV)" "${@:2}"; }

fill_from_conda() { micromamba create -qy -p "$1" --override-channels -c conda-forge "${@:2}" >/dev/null; }

# keep_conda NAME PACKAGE... keeps an environment of conda-forge's packages.
keep_conda() { keep "$1" fill_from_conda "${@:2}"; }
