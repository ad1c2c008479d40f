"""Two signals and a broadcast. Try: onbeat dev examples/signals"""

from onbeat import App

app = App()

RATES = {"EUR": 1.0, "GBP": 0.86, "USD": 1.09}  # a real job would ask a service
PRICES = {"tea": 4.0, "kettle": 35.0}


@app.signal(every="5m", retries=2)
def fetch_rate(currency: str = "USD") -> dict:
    """The price of one euro."""
    return {"currency": currency, "rate": RATES[currency]}


@app.signal()
async def reprice(fetch_rate: dict) -> dict:
    """The price list in another currency. The parameter gets the output of the signal that it is named after."""
    return {item: round(price * fetch_rate["rate"], 2) for item, price in PRICES.items()}


app.broadcast(
    "pricing",
    {fetch_rate: [], reprice: [fetch_rate]},
    cron="0 3 * * *",
    tz="Europe/London",
    input={"currency": "GBP"},
)
