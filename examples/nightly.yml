# Copy this to .github/workflows/ in the repository that holds your gateway and legs.toml, and change what is marked.
#
# Each GPU runner has, in the environment that ABGATE_VENV names: pytest-abgate[grpc] and vllm[grpc], after
# `vllm download-kernels`. It has τ²-bench in the one that TAU2_VENV names, and bfcl-eval in that of BFCL_VENV.
# A leg's `runner` is the label of its machines.
name: abgate

on:
  schedule:
    - cron: "17 7 * * 2,4,6" # τ²-bench
    - cron: "17 7 * * 1,3,5" # BFCL, on the same legs
  pull_request:
  workflow_dispatch:
    inputs:
      leg:
        description: "Legs, with commas between them (default: all that have a runner)"
      suite:
        description: "bfcl, in place of a leg's τ²-bench"
      model:
        description: Model id or folder
      domains:
        description: "Such as retail,airline"
      trials:
        description: Trials per task
      tasks:
        description: Tasks per domain; 0 is all
      concurrency:
        description: Episodes in flight per arm
      request_timeout:
        description: Seconds per request
      domain_timeout:
        description: Seconds per domain
      max_cost:
        description: Dollars that each leg may spend on hosted models
      baseline_tool_parser:
        description: The baseline's tool parser, or none
      baseline_reasoning_parser:
        description: The baseline's reasoning parser, or none
      candidate_tool_parser:
        description: The candidate's tool parser, or none
      candidate_reasoning_parser:
        description: The candidate's reasoning parser, or none

permissions:
  contents: read

env:
  # CHANGE: where pip gets pytest-abgate. Write it here, since a fork's pull request gets no repository variables.
  ABGATE_SOURCE: git+https://github.com/CHANGE/pytest-abgate
  ABGATE_VENV: /opt/abgate # CHANGE
  TAU2_VENV: /opt/tau2 # CHANGE
  BFCL_VENV: /opt/bfcl # CHANGE
  MAX_COST: "100" # CHANGE: the dollars that each leg may spend on the user simulator and the judge
  # The repository's own conftest.py and addopts need packages that these jobs lack.
  # CHANGE: if you have written hooks for pytest-abgate, load their module with -p.
  PYTEST_ADDOPTS: --noconftest -o addopts=
  SUITE: ${{ github.event.schedule == '17 7 * * 1,3,5' && 'bfcl' || inputs.suite }}

jobs:
  wheel:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      # CHANGE: build your gateway, its gRPC stubs and the worker's servicer, so that this checkout is what gets tested.
      - run: |
          sudo apt-get update
          sudo apt-get install -y protobuf-compiler
          pip wheel --no-deps --wheel-dir dist ./bindings/python ./crates/grpc_client/python ./grpc_servicer
      - uses: actions/upload-artifact@v4
        with:
          name: candidate-wheel
          path: dist/*.whl
          if-no-files-found: error

  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.legs.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "pytest-abgate @ $ABGATE_SOURCE"
      - id: legs
        env:
          LEGS: ${{ inputs.leg }}
        run: |
          matrix=$(abgate legs --github-matrix -- "$LEGS")
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  # Each leg's parsers on known outputs, against a faultless frontend. It needs no GPU, key or weights.
  conformance:
    if: github.event_name == 'pull_request'
    needs: [wheel, plan]
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          name: candidate-wheel
          path: dist
      - run: |
          pip install "pytest-abgate[demo] @ $ABGATE_SOURCE"
          pip install --force-reinstall --no-deps dist/*.whl
      # CHANGE: list the failures that you know of in a `cases` file, so that only new ones trip the gate.
      - if: matrix.suite == 'tau2' && matrix.kind == 'smg'
        env:
          LEG: ${{ matrix.name }}
        run: exec pytest legs.toml "--leg=$LEG" --leg-set suite=conformance --leg-set baseline.kind=scripted --leg-gate --leg-dir=run
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: conformance-${{ matrix.name }}
          path: run
          overwrite: true

  # The newest whole night's real turns through this pull request's gateway, against that night's baseline.
  recorded:
    if: github.event_name == 'pull_request'
    needs: [wheel, plan]
    runs-on: ubuntu-latest
    timeout-minutes: 40
    permissions:
      contents: read
      actions: read
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    env:
      LEG: ${{ matrix.name }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          name: candidate-wheel
          path: dist
      - run: |
          pip install "pytest-abgate[grpc] @ $ABGATE_SOURCE" dist/*.whl
      # Only scheduled runs count, since a fork's pull request can upload an artifact of any name.
      - name: Fetch the newest whole night of τ²-bench
        id: night
        if: matrix.suite == 'tau2' && matrix.kind == 'smg'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          nights=$(gh run list --workflow "$GITHUB_WORKFLOW" --event schedule --status completed --json databaseId --jq '.[].databaseId')
          for night in $nights; do
            rm -rf night
            gh run download "$night" --name "run-$LEG" --dir night || continue
            is_whole='.suite == "tau2" and (.verdict.state | . != null and . != "incomplete")'
            if [ -d night/tokens ] && jq --exit-status "$is_whole" night/summary.json; then exit 0; fi
          done
          echo "::error::No recent night of $LEG is a whole run of τ²-bench with a recording."
          exit 1
      # CHANGE: put what `abgate known` prints for a night into the leg's `cases` file.
      - if: steps.night.outcome == 'success'
        run: exec pytest legs.toml "--leg=$LEG" --leg-from=night --leg-set baseline.kind=recorded --leg-gate --leg-dir=run
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: recorded-${{ matrix.name }}
          path: run
          overwrite: true

  leg:
    name: ${{ matrix.name }}
    if: github.event_name != 'pull_request'
    needs: [wheel, plan]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: candidate-wheel
          path: dist
      # In folders of this job's own, since other jobs share this host. The worker finds its two on PYTHONPATH.
      # Both arms get that variable, since engines count as the same only if their environments are.
      - name: Install the candidate
        run: |
          python3 -m venv "$RUNNER_TEMP/candidate"
          "$RUNNER_TEMP/candidate/bin/pip" install dist/*.whl
          "$RUNNER_TEMP/candidate/bin/pip" install --no-deps --target "$RUNNER_TEMP/worker" \
            dist/smg_grpc_proto-*.whl dist/smg_grpc_servicer-*.whl
      - name: Run the leg
        # Shorter than the job, so that the reports are written and uploaded.
        timeout-minutes: 345
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          LEG: ${{ matrix.name }}
          OVERRIDES: |
            suite=${{ matrix.suite == 'tau2' && env.SUITE || '' }}
            harness_venv=${{ matrix.suite == 'tau2' && (env.SUITE == 'bfcl' && env.BFCL_VENV || env.TAU2_VENV) || '' }}
            candidate.gateway_command=${{ matrix.kind == 'smg' && format('{0}/candidate/bin/smg', runner.temp) || '' }}
            env.PYTHONPATH=${{ matrix.kind == 'smg' && format('{0}/worker', runner.temp) || '' }}
            model=${{ inputs.model }}
            domains=${{ inputs.domains }}
            trials=${{ inputs.trials }}
            tasks=${{ inputs.tasks }}
            concurrency=${{ inputs.concurrency }}
            request_timeout=${{ inputs.request_timeout }}
            domain_timeout=${{ inputs.domain_timeout }}
            max_cost=${{ inputs.max_cost || env.MAX_COST }}
            baseline.tool_parser=${{ inputs.baseline_tool_parser }}
            baseline.reasoning_parser=${{ inputs.baseline_reasoning_parser }}
            candidate.tool_parser=${{ inputs.candidate_tool_parser }}
            candidate.reasoning_parser=${{ inputs.candidate_reasoning_parser }}
        run: |
          options=(legs.toml "--leg=$LEG" --leg-dir=run)
          while IFS= read -r setting; do
            if [ -n "${setting#*=}" ]; then options+=("--leg-set=$setting"); fi
          done <<< "$OVERRIDES"
          # With exec, a cancelled job's signal reaches pytest, which stops the arms.
          exec "$ABGATE_VENV/bin/pytest" "${options[@]}"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: run-${{ matrix.name }}
          path: run
          overwrite: true

  collect:
    if: always() && github.event_name != 'pull_request' && needs.plan.result == 'success'
    needs: [plan, leg]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "pytest-abgate @ $ABGATE_SOURCE"
      - uses: actions/download-artifact@v4
        with:
          pattern: run-*
          path: night/runs # beside the page, whose links then work in the unpacked artifact
      - env:
          MATRIX: ${{ needs.plan.outputs.matrix }}
        run: abgate collect night/runs --expect "$MATRIX" --csv night/night.csv --json night/night.json --markdown night/night.md --html night/night.html
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: night
          path: night
          overwrite: true
