"""What the tests share: ways to make programs, and the oracles that check them."""
