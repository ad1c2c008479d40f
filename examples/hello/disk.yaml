description: Fails when the disk is nearly full
schedules:
  - every: 10s
steps:
  - id: measure
    run: df -P . | awk 'NR == 2 { print $5 + 0 }'
    retries: 2
  - if: steps.measure.output.json > 95
    run: echo "the disk is nearly full" >&2; exit 1
