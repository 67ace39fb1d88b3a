# Every field of version 1. Release 0.1.0 read it as fabric.json beside it; neither is ever changed.
version: 1
hosts:
  db[1-2]:
    secret: {file: "%h.key"}
    ctrl_secret: {env: STORE_KEY}
    hash: sha384
    dhgroup: ffdhe2048
    attrs: {dhchap_future: 1}
  esx1: {nqn: "nqn.2026-01.io.example:esx1"}
groups:
  databases: db[1-2]
  clients: ["@databases", web1]
targets:
  store1:
    attrs: {discovery_nqn: "nqn.2026-01.io.example:discovery"}
    hosts:
      esx1: {secret: <secret>, ctrl_secret: <secret>, hash: sha512, dhgroup: null, attrs: {dhchap_future: 2}}
    ports:
      - address: 192.0.2.1
        trsvcid: 4421
        transport: rdma
        id: 7
        inline_data_size: 8192
        max_queue_size: 256
        pi_enable: no
        ana: {1: optimized, 2: non-optimized}
        attrs: {addr_treq: not required}
        referrals:
          plain: 198.51.100.2:4420
          full: {address: "2001:db8::2", trsvcid: 8009, transport: tcp, port_id: 3, enabled: false, attrs: {addr_treq: required}}
      - "[2001:db8::1]:4420"
    subsystems:
      nqn.2026-01.io.example:db:
        allow: [databases, esx1, "nqn.2026-01.io.example:stranger"]
        ports: [7, "2001:db8::1"]
        serial: 0123
        model: Example Disk
        firmware: "1.10"
        nvme_version: 1.4
        ieee_oui: 0x00abcd
        cntlid_min: 10
        cntlid_max: 99
        qid_max: 16
        pi_enable: false
        attrs: {attr_future: x}
        namespaces:
          - /dev/vg0/tables
          - nsid: 5
            device: /srv/logs.img
            uuid: 11111111-2222-4333-8444-555555555555
            nguid: 0123456789abcdef0123456789abcdef
            ana_group: 2
            buffered_io: true
            enabled: false
            attrs: {p2pmem: none}
      nqn.2026-01.io.example:raw:
        allow_any: true
        ports: [192.0.2.1]
        passthru: {device_path: /dev/nvme3, enable: 1}
connections:
  - {hosts: clients, nqn: "nqn.2026-01.io.example:raw"}
  - {hosts: databases, nqn: "nqn.2026-01.io.example:db", paths: ["2001:db8::1"]}
  - hosts: [web1]
    nqn: nqn.2026-01.io.example:array
    paths: [{address: 203.0.113.1, trsvcid: 4422, source: 203.0.113.0/24}, {address: 203.0.113.2, source: 203.0.113.9}]
    iopolicy: round-robin
    ctrl_loss_tmo: off
    fast_io_fail_tmo: 15
    reconnect_delay: 2
    keep_alive_tmo: 7
    nr_io_queues: 4
    nr_write_queues: 3
    nr_poll_queues: 1
    queue_size: 64
    tos: 104
    disable_sqflow: true
    hostnqn: nqn.2026-01.io.example:web1
    hostid: 99999999-2222-4333-8444-555555555555
    secret: {file: db1.key}
    ctrl_secret: {env: STORE_KEY}
