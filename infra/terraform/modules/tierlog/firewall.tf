locals {
  # Every connection inside the cluster. Each opens the way out at one end, and in at the other.
  links = { for link in concat([for port in local.client_ports : { from = "balancer", to = "broker", port = port }], [
    { from = "broker", to = "broker", port = "broker_rpc" },
    { from = "offloader", to = "broker", port = "broker_rpc" },
    { from = "broker", to = "bookie", port = "bookie" },
    { from = "offloader", to = "bookie", port = "bookie" },
    { from = "broker", to = "etcd", port = "etcd" },
    { from = "offloader", to = "etcd", port = "etcd" },
    { from = "bookie", to = "etcd", port = "etcd" },
    { from = "etcd", to = "etcd", port = "etcd" },
    { from = "etcd", to = "etcd", port = "etcd_peer" },
  ]) : "${link.from} to ${link.port}" => link }

  metrics_ports = { etcd = "etcd_metrics", bookie = "metrics", offloader = "metrics", broker = "http" }

  # A set, since one range may be both a client and a monitor.
  openings = toset(concat(
    [
      for each in setproduct(["balancer", "broker"], local.client_ports, var.client_cidrs) :
      { to = each[0], port = each[1], cidr = each[2] }
    ],
    [
      for each in setproduct(local.roles, var.monitoring_cidrs) :
      { to = each[0], port = local.metrics_ports[each[0]], cidr = each[1] }
    ],
  ))
}

resource "aws_security_group" "this" {
  for_each = setunion(local.roles, ["balancer"])

  name        = "${var.name}-${each.key}"
  description = "tierlog ${each.key}"
  vpc_id      = var.vpc_id
}

resource "aws_vpc_security_group_ingress_rule" "link" {
  for_each = local.links

  description                  = each.key
  security_group_id            = aws_security_group.this[each.value.to].id
  referenced_security_group_id = aws_security_group.this[each.value.from].id
  ip_protocol                  = "tcp"
  from_port                    = local.ports[each.value.port]
  to_port                      = local.ports[each.value.port]
}

resource "aws_vpc_security_group_egress_rule" "link" {
  for_each = local.links

  description                  = each.key
  security_group_id            = aws_security_group.this[each.value.from].id
  referenced_security_group_id = aws_security_group.this[each.value.to].id
  ip_protocol                  = "tcp"
  from_port                    = local.ports[each.value.port]
  to_port                      = local.ports[each.value.port]
}

resource "aws_vpc_security_group_ingress_rule" "outside" {
  for_each = { for each in local.openings : "${each.cidr} to ${each.to} ${each.port}" => each }

  description       = each.key
  security_group_id = aws_security_group.this[each.value.to].id
  cidr_ipv4         = each.value.cidr
  ip_protocol       = "tcp"
  from_port         = local.ports[each.value.port]
  to_port           = local.ports[each.value.port]
}

resource "aws_vpc_security_group_egress_rule" "https" {
  for_each = local.roles

  description       = "AWS APIs, system packages and the etcd archive"
  security_group_id = aws_security_group.this[each.key].id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
}
