"""The API's requests and records, shared by the server and the client."""
