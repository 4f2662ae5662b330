output "bootstrap_servers" {
  description = "For Kafka clients, with SASL_SSL."
  value       = "${aws_lb.this.dns_name}:${local.ports.kafka}"
}

output "pulsar_url" {
  description = "For Pulsar clients, with a token."
  value       = var.pulsar ? "pulsar+ssl://${aws_lb.this.dns_name}:${local.ports.pulsar}" : null
}

output "url" {
  description = "The HTTP API and the console."
  value       = "https://${aws_lb.this.dns_name}:${local.ports.http}"
}

output "store" {
  description = "The cold tier, for Spark."
  value       = local.store
}

output "control_bucket" {
  description = "Holds releases, snapshots, and `ca.pem` once etcd has booted."
  value       = local.control.id
}

output "admin_token_secret" {
  description = "The secret that holds the first admin's token."
  value       = aws_secretsmanager_secret.admin_token.arn
}

output "spark_role_arns" {
  description = "The read-only role of each of `spark_readers`."
  value       = { for name, role in aws_iam_role.spark : name => role.arn }
}

output "nodes" {
  description = "The bookies and etcd members."
  value = {
    for name, instance in aws_instance.stateful : name => {
      instance_id = instance.id
      address     = aws_network_interface.stateful[name].private_ip
      volume_id   = aws_ebs_volume.data[name].id
    }
  }
}
