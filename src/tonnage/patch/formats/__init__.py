"""Where each platform's files keep their sizes, and which sizes the platform accepts."""
