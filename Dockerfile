#   docker build -t utsuwa .
#   docker run -p 127.0.0.1:11211:11211 utsuwa -m 1024
# Docker's default seccomp profile blocks io_uring, so the server runs on epoll there.
# To allow io_uring, add --security-opt seccomp=deploy/seccomp.json.

FROM docker.io/library/rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --bin utsuwa --root /usr/local

FROM docker.io/library/debian:bookworm-slim
COPY --from=build /usr/local/bin/utsuwa /usr/local/bin/utsuwa
# A place for the files of -e and ext_path. Mount a volume here to keep them beyond the container.
RUN install -d -m 770 -o 11211 -g 0 /var/cache/utsuwa
USER 11211:11211
# This is `-l '*'`. As a variable it outlasts the flags given to `docker run`, and yields to an -l there.
ENV UTSUWA_LISTEN=*
EXPOSE 11211
# This follows UTSUWA_PORT and UTSUWA_UNIX_SOCKET. For other addresses, or TLS, give --health-cmd.
HEALTHCHECK --timeout=10s CMD ["utsuwa", "ping"]
ENTRYPOINT ["utsuwa"]
