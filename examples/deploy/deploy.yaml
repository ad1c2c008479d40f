# A stand-in deployment that touches nothing outside the run's scratch folder. A push to main starts it:
#
#   onbeat secret set GITHUB_HOOK < secret.txt   # and have GitHub post to /hooks/deploy, with the same secret
#   onbeat apply examples/deploy
#   onbeat run -w deploy --input '{"ref": "main"}' --detach   # or start it by hand
#   onbeat runs list --waiting
#   onbeat runs approve RUN
#
# Add "healthy": false to the input to see the rollback. In this stand-in, so does a commit message with "break".
# After a rollback, deploy again with `onbeat runs retry RUN --from roll_out`.
description: Build and test a ref, ask for approval, roll it out region by region, and roll back if it is unhealthy
schedules:
  - name: deploy
    webhook: github
    webhook_secret: GITHUB_HOOK
    if: event.body.get("ref") == "refs/heads/main"
    input:
      ref: ${{ event.body.after }}
      healthy: ${{ "break" not in event.body.head_commit.message }}
input_schema:
  type: object
  required: [ref]
  additionalProperties: false
  properties:
    ref: {type: string, minLength: 1, description: "The branch, tag or commit to deploy"}
    regions: {type: array, items: {enum: [eu, us, asia]}, default: [eu, us]}
    healthy: {type: boolean, default: true, description: What the health check will find}
concurrency: {group: deploy}
nodes:
  build:
    run: |
      echo "release of $INPUT_REF" > "$ONBEAT_RUN_DIR/release"
      echo "built $INPUT_REF"

  test:
    code: print("all tests passed on", input["ref"])

  sign_off:
    needs: [build, test]
    approve:
      message: Deploy ${{ input.ref }} to ${{ input.regions | join(" and ") }}?
      timeout: 24h

  roll_out:
    needs: sign_off
    for_each: ${{ input.regions }}
    max_parallel: 1
    env:
      REGION: ${{ item }}
    run: |
      cp "$ONBEAT_RUN_DIR/release" "$ONBEAT_RUN_DIR/live-$REGION"
      echo "$REGION now serves $INPUT_REF"
    retries: 2
    timeout: 5m

  check:
    needs: roll_out
    run: |
      # A plain retry reuses roll_out, so check that this release is what is live.
      if ! grep -qsxF "release of $INPUT_REF" "$ONBEAT_RUN_DIR"/live-*; then
        echo "$INPUT_REF is not live; retry with --from roll_out" >&2
        exit 1
      fi
      if [ "$INPUT_HEALTHY" != true ]; then
        echo "the health check failed" >&2
        exit 1
      fi
    timeout: 1m

  roll_back:
    needs: check
    if: failure() and steps.roll_out.status != "skipped"
    run: |
      rm -f "$ONBEAT_RUN_DIR"/live-*
      echo "rolled back $INPUT_REF"
output:
  ref: ${{ input.ref }}
  regions: ${{ input.regions }}
  approved_by: ${{ steps.sign_off.output.by }}
