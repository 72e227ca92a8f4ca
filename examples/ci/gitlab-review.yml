# Add to .gitlab-ci.yml. Set the variable TONNAGE_GIT_URL to a clone URL and a commit, as URL@COMMIT.
# With REVIEW_TOKEN set to a project access token that has the api scope, the result is also posted on
# the merge request. Charts and kustomizations need helm and kustomize in the image.
tonnage-review:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      changes: ["deploy/**/*"]
  variables:
    MANIFESTS: deploy/prod
    SNAPSHOT: snapshots/prod.json
    TONNAGE_CACHE_DIR: $CI_PROJECT_DIR/.tonnage-cache
  cache:
    key: tonnage
    paths: [.tonnage-cache]
  before_script:
    - pip install --quiet "git+$TONNAGE_GIT_URL"
    - git fetch --quiet --depth=1 origin "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
  script:
    - base=$(mktemp -d)
    - git worktree add --quiet --detach "$base" "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
    - tonnage review "$SNAPSHOT" --base "$base/$MANIFESTS" --head "$MANIFESTS" --max-increase 500 -o markdown > review.md
  after_script:
    - cat review.md
    - |
      if [ -n "$REVIEW_TOKEN" ] && [ -s review.md ]; then
        curl --silent --show-error --fail --output /dev/null --header "PRIVATE-TOKEN: $REVIEW_TOKEN" \
          --data-urlencode body@review.md \
          "$CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
      fi
  artifacts:
    when: always
    paths: [review.md]
