# Adds to each release the Debian packages that action.yml installs, one for each kind of hosted runner.
name: Release
on:
  release:
    types: [published]
permissions:
  contents: write

jobs:
  package:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: scripts/package deb && cp build/packages/tftune_*.deb "$(scripts/action package-name)"
      - run: gh release upload "$GITHUB_REF_NAME" "$(scripts/action package-name)"
        env:
          GH_TOKEN: ${{ github.token }}
