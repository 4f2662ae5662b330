# What each role should run lies in the control bucket, and not in user data. So a new wheel or
# setting changes no machine: each one's agent sees it, and restarts its server in its turn.

locals {
  wheels         = { for name in fileset(var.wheelhouse, "*.whl") : name => filesha256("${var.wheelhouse}/${name}") }
  etcd_addresses = { for name in keys(var.etcd_members) : name => aws_network_interface.stateful[name].private_ip }
  metadata       = "etcd://${join(",", [for address in values(local.etcd_addresses) : "${address}:${local.ports.etcd}"])}"

  every_server = {
    metadata   = local.metadata
    tls_cert   = "tls/cert.pem"
    tls_key    = "tls/key.pem"
    tls_ca     = "tls/ca.pem"
    log_format = "json"
  }

  metrics = {
    metrics_port = local.ports.metrics
    metrics_ca   = var.metrics_ca_pem == "" ? "tls/ca.pem" : "tls/metrics-ca.pem"
  }

  servers = {
    bookie = {
      ready_port = local.ports.metrics
      flags      = "--host $${ADDRESS} --zone $${ZONE}"
      config     = merge(local.metrics, { data_dir = "data/bookie", port = local.ports.bookie })
    }
    broker = {
      ready_port = local.ports.http
      flags      = "--host $${ADDRESS} --zone $${ZONE}"
      config = merge(var.pulsar ? { pulsar_port = local.ports.pulsar } : {}, {
        store            = local.store
        auth             = true
        admin_token_file = "admin.token"
        kafka_port       = local.ports.kafka
        http_port        = local.ports.http
        rpc_port         = local.ports.broker_rpc
      })
    }
    offloader = {
      ready_port = local.ports.metrics
      flags      = "--host $${ADDRESS}"
      config     = merge(local.metrics, { store = local.store }, var.glue ? { glue_prefix = local.glue_prefix } : {})
    }
  }

  every_release = {
    format         = 1
    authorities    = [for label in var.certificate_authorities : aws_kms_key.authority[label].arn]
    settle_seconds = var.settle_seconds
  }

  releases = merge(
    {
      for role, server in local.servers : role => jsonencode(merge(local.every_release, {
        wheels       = local.wheels
        ready_port   = server.ready_port
        dns_names    = role == "broker" ? concat([aws_lb.this.dns_name], var.extra_dns_names) : []
        admin_secret = role == "broker" ? aws_secretsmanager_secret_version.admin_token.secret_id : ""
        metrics_ca   = role == "broker" ? "" : var.metrics_ca_pem
        config = join("", [
          for key, value in merge(local.every_server, server.config, var.settings[role]) :
          "${key} = ${jsonencode(value)}\n"
        ])
        unit = templatefile("${path.module}/templates/server.service.tftpl", {
          role    = role
          command = "tierlog ${role} --config-file server.toml ${server.flags}"
        })
      }))
    },
    {
      etcd = jsonencode(merge(local.every_release, {
        archive_url    = var.etcd_archive.url
        archive_sha256 = var.etcd_archive.sha256
        ready_port     = local.ports.etcd
        peer_port      = local.ports.etcd_peer
        members        = local.etcd_addresses
        config         = file("${path.module}/templates/etcd.env")
        unit = templatefile("${path.module}/templates/server.service.tftpl", {
          role = "etcd"
          command = join(" ", [
            "etcd --name $${NODE}",
            "--listen-client-urls https://$${ADDRESS}:${local.ports.etcd}",
            "--advertise-client-urls https://$${ADDRESS}:${local.ports.etcd}",
            "--listen-peer-urls https://$${ADDRESS}:${local.ports.etcd_peer}",
            "--initial-advertise-peer-urls https://$${ADDRESS}:${local.ports.etcd_peer}",
            "--listen-metrics-urls http://$${ADDRESS}:${local.ports.etcd_metrics}",
          ])
        })
      }))
    },
  )
}

resource "aws_s3_object" "wheel" {
  for_each = local.wheels

  bucket      = local.control.id
  key         = "wheels/${each.key}"
  source      = "${var.wheelhouse}/${each.key}"
  source_hash = each.value
}

resource "aws_s3_object" "agent" {
  for_each = fileset("${path.module}/node_agent", "*.py")

  bucket      = local.control.id
  key         = "agent/node_agent/${each.key}"
  source      = "${path.module}/node_agent/${each.key}"
  source_hash = filesha256("${path.module}/node_agent/${each.key}")
}

resource "aws_s3_object" "release" {
  for_each = local.roles

  bucket       = local.control.id
  key          = "roles/${each.key}.json"
  content      = local.releases[each.key]
  content_type = "application/json"

  depends_on = [aws_s3_object.wheel, aws_s3_object.agent]
}
