name: tftune gate
description: Fails a pull request that makes a benchmark slower. It runs your suite as it is, against the merge base.

inputs:
  cmd:
    description: The command that runs the benchmarks, such as build/benchmarks, pytest benchmarks or cargo bench
    required: true
  build:
    description: The command that builds them. It runs in the checkout, and in one of the base
    default: ""
  base:
    description: A branch or commit. By default the pull request's target, or the commit before a push
    default: ""
  threshold:
    description: The slowdown that matters. For some benchmarks, add --threshold PATTERN=10% to args
    default: 5%
  budget:
    description: The most time to spend on measuring, such as 5m. By default it follows the suite's size
    default: ""
  args:
    description: More arguments for tftune gate, such as --bisect or --metric memory
    default: ""
  working-directory:
    description: Where both commands run
    default: .

outputs:
  verdict:
    description: pass, regression or inconclusive
    value: ${{ steps.gate.outputs.verdict }}
  json:
    description: The file with all results, which tftune report reads
    value: ${{ steps.gate.outputs.json }}

runs:
  using: composite
  steps:
    - id: package
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" locate'
    - uses: actions/cache/restore@v4
      id: cache
      with:
        path: ${{ steps.package.outputs.path }}
        key: ${{ steps.package.outputs.key }}
    - shell: bash
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" install'
    # Saved now, since a gate that fails the job would keep the usual last step from saving it.
    - uses: actions/cache/save@v4
      if: steps.cache.outputs.cache-hit != 'true'
      with:
        path: ${{ steps.package.outputs.path }}
        key: ${{ steps.package.outputs.key }}
    - id: gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GATE_BASE: ${{ inputs.base || github.base_ref || github.event.merge_group.base_sha || github.event.before }}
        GATE_BUILD: ${{ inputs.build }}
        GATE_CMD: ${{ inputs.cmd }}
        GATE_THRESHOLD: ${{ inputs.threshold }}
        GATE_BUDGET: ${{ inputs.budget }}
        GATE_ARGS: ${{ inputs.args }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" gate'
