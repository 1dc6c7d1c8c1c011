/* The CPU baseline for soft masks: every pixel visits every edge. Pixel centres are whole numbers. */
#include <math.h>

/* `gradient` starts at zero. If `upstream` is null, only the images are made. */
void every_edge(const float *vertices, int batch, int count, int side, float tau, float *images,
                const float *upstream, float *gradient) {
  for (long item = 0; item < batch; item++) {
    const float *points = vertices + 2 * count * item;
    for (int pixel = 0; pixel < side * side; pixel++) {
      float x = pixel % side, y = pixel / side, best = INFINITY, best_x = 0, best_y = 0, best_t = 0;
      int inside = 0, nearest = 0;
      for (int edge = 0; edge < count; edge++) {
        const float *a = points + 2 * edge, *b = edge + 1 < count ? a + 2 : points;
        float dx = b[0] - a[0], dy = b[1] - a[1], px = x - a[0], py = y - a[1];
        if ((a[1] > y) != (b[1] > y) && px < dx * py / dy) inside = !inside;
        float t = (px * dx + py * dy) / (dx * dx + dy * dy);
        t = t > 0 ? (t < 1 ? t : 1) : 0;
        float away_x = px - t * dx, away_y = py - t * dy, squared = away_x * away_x + away_y * away_y;
        if (squared < best) best = squared, best_x = away_x, best_y = away_y, best_t = t, nearest = edge;
      }
      long at = item * side * side + pixel;
      float sign = inside ? 1 : -1, value = images[at] = 1 / (1 + expf(-sign * best / tau));
      if (!upstream) continue;
      float weight = -2 * upstream[at] * sign * value * (1 - value) / tau;
      float *start = gradient + 2 * (count * item + nearest);
      float *end = gradient + 2 * (count * item + (nearest + 1) % count);
      start[0] += weight * best_x * (1 - best_t), start[1] += weight * best_y * (1 - best_t);
      end[0] += weight * best_x * best_t, end[1] += weight * best_y * best_t;
    }
  }
}
