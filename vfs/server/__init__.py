"""The front ends that need no mount: REST, resumable uploads, MCP, and the page. No rules live here."""
