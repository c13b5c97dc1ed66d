"""Known outputs under the real frontends: each case is what the model wrote, and the reply that it must become."""
