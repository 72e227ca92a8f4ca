# Größe: the queue's workers.
resource "aws_ecs_task_definition" "this" {
  family = "worker"
  container_definitions = jsonencode([
    {
      name   = "log"
      image  = "fluent/fluent-bit:4"
      cpu    = 128
      memory = 256
    },
    {
      name              = "app"
      image             = "shop/worker:2"
      cpu               = 2048 // two cores
      memoryReservation = 4096
      memory            = 6144
    },
  ])
}

output "task_definition" {
  value = aws_ecs_task_definition.this.arn
}
