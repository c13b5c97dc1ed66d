# Gates a gateway's pull requests on a CPU. Copy it to .github/workflows/, and change the two marked lines.
# It needs the leg "builds" of docs/how-to/gate-pull-requests.md.
name: Frontend gate
on: pull_request
permissions:
  contents: read
env:
  ABGATE_SOURCE: git+https://github.com/CHANGE/pytest-abgate # CHANGE
  BUILD: make gateway # CHANGE: the command that builds your gateway in a checkout
  BASE: ${{ github.event.pull_request.base.sha }}
  PYTEST_ADDOPTS: --noconftest -o addopts=
jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "pytest-abgate[grpc] @ $ABGATE_SOURCE"
      - name: Build both
        run: |
          git worktree add --detach good "$BASE"
          (cd good && sh -c "$BUILD")
          sh -c "$BUILD"
      - name: Compare the builds
        run: |
          # What an earlier pull request accepted is in the base by now, and must not excuse anything here.
          if git diff --quiet "$BASE" -- intended.toml; then : > intended.toml; fi
          pytest --leg builds --leg-dir=gate --leg-gate --leg-set cases=intended.toml
      - name: Say how to accept the change
        if: failure()
        run: |
          abgate known gate > gate/intended.toml
          echo "If this is intended, commit intended.toml from the artifact gate." >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: gate
          path: gate
