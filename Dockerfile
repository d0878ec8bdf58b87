# For NVIDIA cards, set RUNTIME to an image with libnvrtc, such as nvidia/cuda:12.9.1-runtime-ubuntu24.04.
ARG RUNTIME=debian:bookworm-slim

FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY crates crates
COPY fuzz fuzz
RUN cargo build --release --locked -p veilmatch-cli

FROM ${RUNTIME}
COPY --from=build /source/target/release/veilmatch /usr/local/bin/
USER 65532:65532
EXPOSE 7400
ENTRYPOINT ["veilmatch"]
