description: Greets every two seconds, and counts how often it has
schedules:
  - every: 2s
    input: {name: world}
input_schema:
  type: object
  properties:
    name: {type: string, default: you}
steps:
  - id: greet
    run: echo "Hello, $INPUT_NAME"
  - id: count
    code: |
      before = schedule["previous"]["output"] or {"count": 0}
      return {"greeting": steps["greet"]["output"]["stdout"], "count": before["count"] + 1}
