# Gates a program of your own on each pull request. Copy this into .github/workflows/, set the variable
# TFTUNE_REPOSITORY to the repository that holds tftune, and change the two lines marked "yours".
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
      - id: tftune
        uses: actions/checkout@v4
        with:
          path: tftune
          repository: ${{ vars.TFTUNE_REPOSITORY }}
      - uses: actions/cache@v4
        with:
          path: tftune/build/tftune
          key: tftune-ubuntu-24.04-${{ steps.tftune.outputs.commit }}
      - name: Build tftune
        run: |
          tftune/scripts/install-packages build
          test -x tftune/build/tftune || tftune/scripts/build
      - name: Build both commits
        run: for tree in old new; do make -C "$tree" benchmark; done  # yours
      - name: Gate
        env:
          BENCHMARK: ./benchmark  # yours
        run: >
          tftune/build/tftune gate --baseline-cmd "cd old && $BENCHMARK" --cmd "cd new && $BENCHMARK"
          --threshold 5% --budget 3m --on-inconclusive warn
          --out "markdown=$GITHUB_STEP_SUMMARY" --out junit=gate.xml --out json=gate.json
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: gate
          path: gate.*
