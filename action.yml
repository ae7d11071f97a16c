name: podqos audit
description: Check Kubernetes manifests against a podqos policy.
branding: {icon: check-circle, color: blue}

inputs:
  path:
    description: Files and folders, one a line. Folders are read recursively.
    default: .
  exclude:
    description: Globs to skip, one a line.
  policy:
    description: The policy file. Without it, the built-in policy.
  baseline:
    description: A file of accepted findings.
  fail-on:
    description: The least severity that fails the step (error, warning, note or never).
    default: warning
  format:
    description: The format for the log. `github` annotates the pull request.
    default: github
  reports:
    description: Files to write as well, one FORMAT=FILE a line.
  args:
    description: Further arguments, one a line, such as --node-swap=0.

outputs:
  exit-code:
    description: 0 clean, 1 findings, 2 could not do the job.
    value: ${{ steps.audit.outputs.exit-code }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      # -I keeps the audited repository's own Python files off the import path.
      run: |
        venv=$(mktemp -d "$RUNNER_TEMP/podqos.XXXXXX")
        "$PYTHON" -I -m venv "$venv"
        pip=("$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check --no-deps --no-compile)
        "${pip[@]}" --require-hashes -r "$GITHUB_ACTION_PATH/requirements/runtime.txt"
        "${pip[@]}" "$GITHUB_ACTION_PATH"
        echo "podqos=$venv/bin/podqos" >> "$GITHUB_OUTPUT"
    - id: audit
      shell: bash
      # Inputs go through the environment: in the script's text they would run as code.
      env:
        PODQOS: ${{ steps.install.outputs.podqos }}
        INPUT_PATH: ${{ inputs.path }}
        INPUT_EXCLUDE: ${{ inputs.exclude }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_FORMAT: ${{ inputs.format }}
        INPUT_REPORTS: ${{ inputs.reports }}
        INPUT_ARGS: ${{ inputs.args }}
      run: |
        args=(audit --recursive)
        add() {
          while IFS=$' \t\r' read -r line; do
            if [ -n "$line" ]; then args+=("$1$line"); fi
          done <<< "$2"
        }
        add --filename= "$INPUT_PATH"
        add --exclude= "$INPUT_EXCLUDE"
        add --policy= "$INPUT_POLICY"
        add --baseline= "$INPUT_BASELINE"
        add --fail-on= "$INPUT_FAIL_ON"
        add --output= "$INPUT_FORMAT"
        add --report= "$INPUT_REPORTS"
        add "" "$INPUT_ARGS"
        # The runner would obey a ##[command] that a name holds in, say, JSON.
        token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        [ "$INPUT_FORMAT" = github ] || echo "::stop-commands::$token"
        status=0
        "$PODQOS" "${args[@]}" || status=$?
        [ "$INPUT_FORMAT" = github ] || echo "::$token::"
        echo "exit-code=$status" >> "$GITHUB_OUTPUT"
        exit "$status"
