"""The dashboard, the HTTP gateway and the metrics, on one server.

app                         puts the routes together
dashboard/, static/         what the page asks for, and the page
gateway/, metrics           the routes for programs
parsing, replies, sse       reading requests; JSON, errors and event streams
guard, budget               who is answered, and how much memory their requests may hold
server, connection, access  listening; one client's connection; the settings

Only `access` can be imported without the extra `web`.
"""
