"""HTTP/1 and HTTP/2 connections, on mitmproxy's protocol layers."""
