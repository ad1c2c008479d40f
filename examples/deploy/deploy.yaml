# A stand-in deployment that touches nothing outside the run's scratch folder:
#
#   onbeat workflow set deploy examples/deploy/deploy.yaml --publish
#   onbeat run -w deploy --input '{"ref": "main"}'
#
# Add "healthy": false to the input to see the rollback.
description: Build and test a ref, roll it out region by region, and roll back if it is unhealthy
input_schema:
  type: object
  required: [ref]
  additionalProperties: false
  properties:
    ref: {type: string, minLength: 1, description: "The branch, tag or commit to deploy"}
    regions: {type: array, items: {enum: [eu, us, asia]}, default: [eu, us]}
    healthy: {type: boolean, default: true, description: What the health check will find}
concurrency: {group: deploy}
timeout: 15m
nodes:
  build:
    run: |
      echo "release of $INPUT_REF" > "$ONBEAT_RUN_DIR/release"
      echo "built $INPUT_REF"

  test:
    code: print("all tests passed on", input["ref"])

  roll_out:
    needs: [build, test]
    for_each: ${{ input.regions }}
    max_parallel: 1
    env:
      REGION: ${{ item }}
    run: |
      cp "$ONBEAT_RUN_DIR/release" "$ONBEAT_RUN_DIR/live-$REGION"
      echo "$REGION now serves $INPUT_REF"
    retries: 2

  check:
    needs: roll_out
    run: |
      if [ "$INPUT_HEALTHY" != true ]; then
        echo "the health check failed" >&2
        exit 1
      fi
    timeout: 1m

  roll_back:
    needs: check
    if: failure()
    run: |
      rm -f "$ONBEAT_RUN_DIR"/live-*
      echo "rolled back $INPUT_REF"
output:
  ref: ${{ input.ref }}
  regions: ${{ input.regions }}
