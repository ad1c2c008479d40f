description: Takes longer than its interval, so its history shows skipped ticks and why
schedules:
  - every: 4s
steps:
  - run: for second in 1 2 3 4 5 6; do echo "working, ${second}s"; sleep 1; done
