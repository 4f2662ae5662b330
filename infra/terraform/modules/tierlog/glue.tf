# The offloaders make the databases and the tables, as namespaces and topics come.

data "aws_caller_identity" "glue" {
  count = var.glue ? 1 : 0
}

locals {
  glue_prefix = replace(lower(var.name), "/[^a-z0-9]/", "_")
}

resource "aws_iam_role_policy" "glue" {
  count = var.glue ? 1 : 0

  name = "glue"
  role = aws_iam_role.machine["offloader"].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Sid    = "KeepTheTablesCurrent"
      Effect = "Allow"
      Action = ["glue:GetDatabase", "glue:CreateDatabase", "glue:GetTable", "glue:CreateTable", "glue:UpdateTable", "glue:DeleteTable"]
      Resource = [
        for resource in ["catalog", "database/${local.glue_prefix}_*", "table/${local.glue_prefix}_*/*"] :
        "arn:${data.aws_partition.current.partition}:glue:${data.aws_region.current.region}:${data.aws_caller_identity.glue[0].account_id}:${resource}"
      ]
    }]
  })
}
