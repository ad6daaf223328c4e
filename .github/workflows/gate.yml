# Gates tftune's own kernels: builds a pull request and its base commit, and times them in turn.
name: Performance
on: pull_request
permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          path: new
      - uses: actions/checkout@v4
        with:
          path: old
          ref: ${{ github.event.pull_request.base.sha }}
      - name: Build both commits
        run: for tree in old new; do "$tree/scripts/build"; done
      - name: Gate
        run: >
          new/build/tftune gate --baseline-exe old/build/tftune --threshold 5%
          --out "markdown=$GITHUB_STEP_SUMMARY" --out junit=gate.xml --out json=gate.json
      - if: ${{ !cancelled() && hashFiles('gate.json') != '' }}
        run: new/build/tftune report gate.json -o gate.html
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: gate
          path: gate.*
