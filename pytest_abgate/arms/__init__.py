"""Arms. A kind is a pure function from a leg's keys to commands; one lifecycle starts and stops them all."""
