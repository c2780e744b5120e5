"""The network of a sandbox: a namespace with no way out, and a gateway that connects on its behalf."""
