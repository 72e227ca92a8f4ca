name: tonnage review
description: Comments on a pull request with what it does to the cluster and the bill, and fails it if it does not fit.

inputs:
  path:
    description: The manifests, charts or kustomizations of one cluster, one on each line.
    required: true
  cluster:
    description: A snapshot or dump of that cluster. Leave it out to pass --live or --ecs-cluster in args.
    default: ""
  max-increase:
    description: Fail if the bill rises by more than this many dollars a month.
    default: ""
  args:
    description: More arguments of tonnage review, one on each line, such as --catalog=aws.
    default: ""
  comment:
    description: Whether to post the result on the pull request. It is always in the job's summary.
    default: "true"
  token:
    description: The token to comment with. It needs the permission pull-requests write.
    default: ${{ github.token }}

outputs:
  report:
    description: The path of the result in Markdown.
    value: ${{ steps.review.outputs.report }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install tonnage
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/tonnage"
        "$RUNNER_TEMP/tonnage/bin/pip" install --quiet "${GITHUB_ACTION_PATH}[aws,k8s]"

    - id: review
      name: Review
      shell: bash
      env:
        BASE_COMMIT: ${{ github.event.pull_request.base.sha }}
        PATHS: ${{ inputs.path }}
        CLUSTER: ${{ inputs.cluster }}
        MAX_INCREASE: ${{ inputs.max-increase }}
        ARGS: ${{ inputs.args }}
      run: |
        if [ -z "$BASE_COMMIT" ]; then
          echo "::error::This action runs on pull_request events."
          exit 2
        fi
        work=$(mktemp -d "$RUNNER_TEMP/review.XXXXXX")
        git cat-file -e "$BASE_COMMIT" 2>/dev/null || git fetch --quiet --depth=1 origin "$BASE_COMMIT"
        git worktree add --quiet --detach "$work/base" "$BASE_COMMIT"

        arguments=(review --output=markdown)
        if [ -n "$CLUSTER" ]; then arguments+=("$CLUSTER"); fi
        if [ -n "$MAX_INCREASE" ]; then arguments+=("--max-increase=$MAX_INCREASE"); fi
        while read -r path; do
          if [ -z "$path" ]; then continue; fi
          arguments+=("--head=$path")
          if [ -e "$work/base/$path" ]; then arguments+=("--base=$work/base/$path"); fi
        done <<< "$PATHS"
        while read -r argument; do
          if [ -n "$argument" ]; then arguments+=("$argument"); fi
        done <<< "$ARGS"

        status=0
        "$RUNNER_TEMP/tonnage/bin/tonnage" "${arguments[@]}" > "$work/review.md" || status=$?
        git worktree remove --force "$work/base"
        if [ "$status" -le 1 ]; then
          cat "$work/review.md" >> "$GITHUB_STEP_SUMMARY"
          echo "report=$work/review.md" >> "$GITHUB_OUTPUT"
        fi
        exit "$status"

    - name: Comment
      if: ${{ !cancelled() && inputs.comment == 'true' && steps.review.outputs.report != '' }}
      # The token of a pull request from a fork may not comment.
      continue-on-error: true
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        NUMBER: ${{ github.event.pull_request.number }}
        PATHS: ${{ inputs.path }}
        REPORT: ${{ steps.review.outputs.report }}
      run: |
        # Each path has one comment, which later runs replace.
        MARK="<!-- tonnage review $(git hash-object --stdin <<< "$PATHS") -->"
        export MARK
        { echo "$MARK"; cat "$REPORT"; } > "$REPORT.comment"
        issues="repos/$GITHUB_REPOSITORY/issues"
        earlier=$(gh api --paginate "$issues/$NUMBER/comments" \
          --jq '.[] | select(.body | startswith(env.MARK)) | .id' | tail -n 1)
        if [ -n "$earlier" ]; then
          gh api --silent --method PATCH "$issues/comments/$earlier" --field "body=@$REPORT.comment"
        else
          gh api --silent --method POST "$issues/$NUMBER/comments" --field "body=@$REPORT.comment"
        fi
