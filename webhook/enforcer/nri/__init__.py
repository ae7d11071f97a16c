"""The Node Resource Interface: values in place before a container's first instruction."""
