# Start the shop, store its token, and run this file:
#
#   python examples/etl/shop.py &
#   echo demo-shop-token | onbeat secret set SHOP_TOKEN
#   onbeat run examples/etl/orders.yaml
#   onbeat runs artifacts RUN customers.csv --to -
description: Copy the shop's paid orders into a SQLite warehouse, and keep a report
input_schema:
  type: object
  properties:
    shop: {type: string, default: "http://127.0.0.1:4411"}
    warehouse: {type: string, default: warehouse.db}
concurrency: {group: warehouse}
timeout: 10m
output: ${{ steps.load.output }}
steps:
  - id: count
    http:
      url: ${{ input.shop }}/orders
      headers: &signed-in
        Authorization: Bearer ${{ secrets.SHOP_TOKEN }}
    retries: &patient {max: 3, delay: 200ms}

  - id: pages
    for_each: ${{ range(1, steps.count.output.body.pages + 1) }}
    max_parallel: 2
    http:
      url: ${{ input.shop }}/orders?page=${{ item }}
      headers: *signed-in
    retries: *patient

  - id: stage
    code: |
      import sqlite3

      orders = [order for page in steps["pages"]["output"] for order in page["body"]["orders"]]
      with sqlite3.connect(input["warehouse"]) as db:
          db.execute("DROP TABLE IF EXISTS staging")
          db.execute("CREATE TABLE staging (id, customer, cents, paid)")
          db.executemany("INSERT INTO staging VALUES (:id, :customer, :cents, :paid)", orders)
      print(f"staged {len(orders)} orders")

  # Loading by key makes a second run harmless.
  - id: load
    code: |
      import sqlite3

      with sqlite3.connect(input["warehouse"]) as db:
          db.execute("CREATE TABLE IF NOT EXISTS orders (id PRIMARY KEY, customer, cents)")
          db.execute("INSERT OR REPLACE INTO orders SELECT id, customer, cents FROM staging WHERE paid")
          orders, cents = db.execute("SELECT count(*), sum(cents) FROM orders").fetchone()
      return {"orders": orders, "cents": cents}

  - id: report
    code: |
      import csv
      import sqlite3

      with sqlite3.connect(input["warehouse"]) as db, open(f"{run['dir']}/customers.csv", "w", newline="") as file:
          totals = db.execute("SELECT customer, count(*), sum(cents) FROM orders GROUP BY customer ORDER BY customer")
          csv.writer(file).writerows([("customer", "orders", "cents"), *totals])
    artifacts: ["${{ run.dir }}/customers.csv"]

  - id: tidy
    if: always()
    code: |
      import sqlite3

      with sqlite3.connect(input["warehouse"]) as db:
          db.execute("DROP TABLE IF EXISTS staging")
