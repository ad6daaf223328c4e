# Gates your benchmarks on each pull request, also from a fork. Copy this into .github/workflows/, put the repository
# that holds tftune in place of OWNER/tftune, and change the two commands.
name: Performance
on: pull_request
permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: OWNER/tftune@main
        with:
          build: cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build
          cmd: build/benchmarks
