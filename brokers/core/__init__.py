"""What a broker offers its protocol adapters. It knows no protocol."""
