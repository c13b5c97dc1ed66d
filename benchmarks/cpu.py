"""CPU and memory with instant replies. The stand-in models count for neither side."""

from benchmarks.nightly import nightly, ours, stock


def main() -> None:
    with nightly(0) as site:
        mine = ours(site, memory=True)
        reward = site.summary["overall"]["pass1"]["candidate"]
    print(
        f"cpu: ours {mine.cpu['runner']:.0f} CPU-s, {mine.peak['runner'] / 1e6:.0f} MB, reward {reward:g}", flush=True
    )
    with nightly(0) as site:
        theirs, reward = stock(site, memory=True)
    print(f"cpu: stock {theirs.cpu['runner']:.0f} CPU-s, {theirs.peak['runner'] / 1e6:.0f} MB, reward {reward:g}")
    shares = mine.cpu["runner"] / theirs.cpu["runner"], mine.peak["runner"] / theirs.peak["runner"]
    print(f"cpu: {shares[0]:.2f} of its CPU (required: 0.5), and {shares[1]:.2f} of its memory (required: under 1)")


if __name__ == "__main__":
    main()
