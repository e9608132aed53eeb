# twemproxy in front of three servers. docs/many-hosts.md explains the choices.
cache:
  listen: 127.0.0.1:22121
  distribution: ketama
  hash: md5
  # One connection to each server keeps a client's commands in order.
  server_connections: 1
  # Milliseconds. Without a timeout, a host that goes silent stalls its clients for ever.
  timeout: 2000
  auto_eject_hosts: true
  server_failure_limit: 2
  server_retry_timeout: 30000
  # ADDRESS:PORT:WEIGHT NAME. Keys follow the name, so a server can move without moving them.
  servers:
    - 127.0.0.1:11212:1 cache-a
    - 127.0.0.1:11213:1 cache-b
    - 127.0.0.1:11214:1 cache-c
