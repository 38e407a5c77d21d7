FROM scratch
COPY --chmod=755 valkey /valkey
