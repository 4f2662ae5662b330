data "aws_partition" "current" {}

data "aws_region" "current" {}

data "aws_subnet" "zone" {
  count = 3
  id    = var.subnet_ids[count.index]
}

data "aws_ssm_parameter" "newest_image" {
  name = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"
}

# Remembers the image of the first apply. Otherwise each of Amazon's releases would show up in
# whatever plan came next.
resource "terraform_data" "image" {
  input = data.aws_ssm_parameter.newest_image.insecure_value

  lifecycle {
    ignore_changes = [input]
  }
}

locals {
  roles = toset(["etcd", "bookie", "broker", "offloader"])
  image = coalesce(var.ami_id, terraform_data.image.output)
  zones = data.aws_subnet.zone[*].availability_zone

  ports = {
    kafka        = 9092
    http         = 8443
    pulsar       = 6651
    broker_rpc   = 3182
    bookie       = 3181
    metrics      = 9464
    etcd         = 2379
    etcd_peer    = 2380
    etcd_metrics = 2381
  }

  client_ports = concat(["kafka", "http"], var.pulsar ? ["pulsar"] : [])
}
