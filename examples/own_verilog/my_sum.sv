// The packet-sum design of ../own_block.py, written by hand.
// With SLOW it rests for a cycle after each sum. With BUGGY it mishandles one carry.
module my_sum (
    input logic clk,
    input logic rst,
    input logic words_valid,
    output logic words_ready,
    input my_sum_pkg::word_t words_payload,
    input logic last,
    output logic sums_valid,
    input logic sums_ready,
    output my_sum_pkg::word_t sums_payload
);
  logic resting;
  my_sum_pkg::word_t total;

`ifdef BUGGY
  assign total = {sums_payload[15:8] + words_payload[15:8], sums_payload[7:0] + words_payload[7:0]};
`else
  assign total = sums_payload + words_payload;
`endif
  assign words_ready = !sums_valid && !resting;

  always_ff @(posedge clk) begin
    resting <= 1'b0;
    if (rst || (sums_valid && sums_ready)) begin
      sums_valid   <= 1'b0;
      sums_payload <= '0;
`ifdef SLOW
      resting <= 1'b1;
`endif
    end else if (words_valid && words_ready) begin
      sums_valid   <= last;
      sums_payload <= total;
    end
  end
endmodule
