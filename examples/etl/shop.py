"""A tiny shop API on this machine, for orders.yaml to read: python shop.py [PORT]"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "demo-shop-token"
PAGE_SIZE = 10
ORDERS = [
    {"id": n, "customer": ("ada", "grace", "linus")[n % 3], "cents": 500 + 25 * n, "paid": n % 5 != 0}
    for n in range(1, 36)
]


class Shop(BaseHTTPRequestHandler):
    requests_for_page_3 = 0

    def do_GET(self) -> None:
        page = int(parse_qs(urlsplit(self.path).query).get("page", ["1"])[0])
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            self.answer(401, {"error": "wrong token"})
        elif page == 3 and self.is_busy():
            self.answer(503, {"error": "busy"})
        else:
            orders = ORDERS[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
            self.answer(200, {"pages": -(-len(ORDERS) // PAGE_SIZE), "orders": orders})

    def is_busy(self) -> bool:
        """Every other time, so that each run has a request to retry."""
        Shop.requests_for_page_3 += 1
        return Shop.requests_for_page_3 % 2 == 1

    def answer(self, status: int, document: object) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 4411), Shop)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
