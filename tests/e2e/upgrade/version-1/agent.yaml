add_hosts: {a.test: 127.0.0.1}
policy: |
  net allow_http "a.test:4318"
