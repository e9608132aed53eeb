# Docker's default seccomp profile blocks io_uring, so run the image with the one in deploy/:
#   docker build -t utsuwa .
#   docker run --security-opt seccomp=deploy/seccomp.json -p 127.0.0.1:11211:11211 utsuwa -m 1024

# Not the slim image: the build script of glommio runs git.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --bin utsuwa --root /usr/local

FROM docker.io/library/debian:bookworm-slim
COPY --from=build /usr/local/bin/utsuwa /usr/local/bin/utsuwa
USER 11211:11211
# This is `-l '*'`. As a variable it outlasts the flags given to `docker run`, and yields to an -l there.
ENV UTSUWA_LISTEN=*
EXPOSE 11211
ENTRYPOINT ["utsuwa"]
