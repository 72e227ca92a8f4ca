"""The plans and state of Terraform and OpenTofu, as `show -json` prints them."""
