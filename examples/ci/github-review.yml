# Copy to .github/workflows/tonnage-review.yml, and name the repository and commit of tonnage in `uses`.
# Another job keeps snapshots/prod.json fresh with `tonnage snapshot`.
name: tonnage review

on:
  pull_request:
    paths: ["deploy/**"]

permissions:
  contents: read
  pull-requests: write

jobs:
  review:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: OWNER/tonnage@COMMIT
        with:
          path: deploy/prod
          cluster: snapshots/prod.json
          max-increase: 500
          args: |
            --catalog=snapshots/types.csv
