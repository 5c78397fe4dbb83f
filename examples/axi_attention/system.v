// A two-tile meshkv_axi in a small system: a RAM on each tile's bus, and a host that programs the
// registers, streams commands in and writes each beat of the results to a file.
`timescale 1ns / 1ps

module system;
  parameter COMMAND_BEATS = 1;
  parameter HEADS = 2;

  // From meshkv_axi_registers.md.
  localparam ID = 12'h00, STATUS = 12'h10, BASE_LOW = 12'h20, PACKET_RESULTS = 12'h28;
  localparam BUSY_CYCLES = 12'h84;
  localparam [31:0] BASE = 32'h8000_0000;

  reg aclk = 0, aresetn = 0;
  always #2 aclk = !aclk;

  reg [11:0] address = 0;
  reg [31:0] wdata = 0;
  reg awvalid = 0, wvalid = 0, arvalid = 0;
  wire awready, wready, bvalid, arready, rvalid;
  wire [31:0] rdata;

  reg [63:0] commands[0:COMMAND_BEATS-1];
  reg started = 0, finished = 0;
  integer sent = 0, results;
  wire command_valid = started && sent < COMMAND_BEATS;
  wire command_ready, result_valid, result_last;
  wire [63:0] result_data;

  tile_ram #(.BASE(BASE)) ram0 (.aclk(aclk));
  tile_ram #(.BASE(BASE)) ram1 (.aclk(aclk));

  meshkv_axi core (
    .aclk(aclk), .aresetn(aresetn),

    .s_axi_control_awaddr(address), .s_axi_control_awvalid(awvalid), .s_axi_control_awready(awready),
    .s_axi_control_wdata(wdata), .s_axi_control_wstrb(4'hf),
    .s_axi_control_wvalid(wvalid), .s_axi_control_wready(wready),
    .s_axi_control_bvalid(bvalid), .s_axi_control_bready(1'b1),
    .s_axi_control_araddr(address), .s_axi_control_arvalid(arvalid), .s_axi_control_arready(arready),
    .s_axi_control_rdata(rdata), .s_axi_control_rvalid(rvalid), .s_axi_control_rready(1'b1),

    .s_axis_command_tdata(commands[sent]),
    .s_axis_command_tvalid(command_valid), .s_axis_command_tready(command_ready),
    .m_axis_result_tdata(result_data), .m_axis_result_tlast(result_last),
    .m_axis_result_tvalid(result_valid), .m_axis_result_tready(1'b1),

    .m_axi_tile0_awaddr(ram0.awaddr), .m_axi_tile0_awvalid(ram0.awvalid), .m_axi_tile0_awready(ram0.writes),
    .m_axi_tile0_wdata(ram0.wdata), .m_axi_tile0_wvalid(ram0.wvalid), .m_axi_tile0_wready(ram0.writes),
    .m_axi_tile0_bid(1'b0), .m_axi_tile0_bresp(2'b00),
    .m_axi_tile0_bvalid(ram0.bvalid), .m_axi_tile0_bready(ram0.bready),
    .m_axi_tile0_araddr(ram0.araddr), .m_axi_tile0_arlen(ram0.arlen),
    .m_axi_tile0_arvalid(ram0.arvalid), .m_axi_tile0_arready(!ram0.rvalid),
    .m_axi_tile0_rid(1'b0), .m_axi_tile0_rresp(2'b00), .m_axi_tile0_rdata(ram0.rdata),
    .m_axi_tile0_rlast(ram0.rlast), .m_axi_tile0_rvalid(ram0.rvalid), .m_axi_tile0_rready(ram0.rready),

    .m_axi_tile1_awaddr(ram1.awaddr), .m_axi_tile1_awvalid(ram1.awvalid), .m_axi_tile1_awready(ram1.writes),
    .m_axi_tile1_wdata(ram1.wdata), .m_axi_tile1_wvalid(ram1.wvalid), .m_axi_tile1_wready(ram1.writes),
    .m_axi_tile1_bid(1'b0), .m_axi_tile1_bresp(2'b00),
    .m_axi_tile1_bvalid(ram1.bvalid), .m_axi_tile1_bready(ram1.bready),
    .m_axi_tile1_araddr(ram1.araddr), .m_axi_tile1_arlen(ram1.arlen),
    .m_axi_tile1_arvalid(ram1.arvalid), .m_axi_tile1_arready(!ram1.rvalid),
    .m_axi_tile1_rid(1'b0), .m_axi_tile1_rresp(2'b00), .m_axi_tile1_rdata(ram1.rdata),
    .m_axi_tile1_rlast(ram1.rlast), .m_axi_tile1_rvalid(ram1.rvalid), .m_axi_tile1_rready(ram1.rready)
  );

  always @(posedge aclk) begin
    if (command_valid && command_ready) sent <= sent + 1;
    if (aresetn && result_valid) begin
      $fdisplay(results, "%h", result_data);
      finished <= result_last;
    end
  end

  task write_register(input [11:0] offset, input [31:0] value);
    begin
      {address, wdata, awvalid, wvalid} <= {offset, value, 2'b11};
      do begin
        @(posedge aclk);
        if (awready) awvalid <= 0;
        if (wready) wvalid <= 0;
      end while (!bvalid);
    end
  endtask

  task read_register(input [11:0] offset, output [31:0] value);
    begin
      {address, arvalid} <= {offset, 1'b1};
      do begin
        @(posedge aclk);
        if (arready) arvalid <= 0;
      end while (!rvalid);
      value = rdata;
    end
  endtask

  reg [31:0] id, status, cycles;
  initial begin
    $readmemh("commands.hex", commands);
    results = $fopen("results.hex", "w");
    repeat (2) @(posedge aclk);
    aresetn <= 1;
    read_register(ID, id);
    write_register(BASE_LOW, BASE);
    write_register(PACKET_RESULTS, HEADS);
    started <= 1;
    wait (finished) @(posedge aclk);
    read_register(STATUS, status);
    read_register(BUSY_CYCLES, cycles);
    if (status != 0) $fatal(1, "the status register is %h", status);
    $display("%s: %0d heads in %0d busy cycles", id, HEADS, cycles);
    $fclose(results);
    $finish(0);
  end

  initial #100_000 $fatal(1, "no result");
endmodule

// Just enough of an AXI4 RAM for a tile: one burst is read, and one word written, at a time.
// The bench reaches its signals by name, to keep the wiring above short.
module tile_ram #(parameter [63:0] BASE = 0) (input wire aclk);
  reg [63:0] words[0:1023];
  initial for (integer i = 0; i < 1024; i++) words[i] = 0;

  wire [63:0] awaddr, wdata, araddr;
  wire [7:0] arlen;
  wire awvalid, wvalid, bready, arvalid, rready;

  reg bvalid = 0;
  wire writes = awvalid && wvalid && !bvalid;
  always @(posedge aclk) begin
    if (writes) words[(awaddr - BASE) / 8] <= wdata;
    bvalid <= writes || bvalid && !bready;
  end

  reg [9:0] place = 0;
  reg [8:0] left = 0;
  wire rvalid = left != 0, rlast = left == 1;
  wire [63:0] rdata = words[place];
  always @(posedge aclk)
    if (arvalid && !rvalid) begin
      place <= (araddr - BASE) / 8;
      left <= arlen + 1;
    end else if (rvalid && rready) begin
      place <= place + 1;
      left <= left - 1;
    end
endmodule
