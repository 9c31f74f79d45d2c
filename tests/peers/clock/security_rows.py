from tests.peers.security.rows import for_members

ROWS = [for_members("clock.read", None, why="It tells only the time, and a count of hosts.")]
